"""Inner tensors and accuracy: `tilec run --dump` and `tilec accuracy`."""

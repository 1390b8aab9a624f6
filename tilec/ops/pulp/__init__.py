"""The operators of Deeploy and QuantLib."""

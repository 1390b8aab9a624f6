"""Target files as users type them."""

import pytest

from tilec.ir.errors import TilecError
from tilec.targets import load_target, target_text


@pytest.mark.parametrize("spelling", [str.upper, str.title])
def test_letter_case_does_not_matter(spelling, tmp_path):
    (tmp_path / "chip.toml").write_text(spelling(target_text("gap9")))
    assert load_target(tmp_path / "chip.toml") == load_target("gap9").model_copy(update={"name": spelling("gap9")})


def test_a_key_in_two_letter_cases_is_ambiguous(tmp_path):
    (tmp_path / "chip.toml").write_text(target_text("gap9").replace("cores = 8", "cores = 8\nCores = 4"))
    with pytest.raises(TilecError, match="'cores' is there twice"):
        load_target(tmp_path / "chip.toml")


@pytest.mark.parametrize("name", ["siracusa", "gap9"])
def test_format_1_means_the_chips_own_limits_on_strides(name, tmp_path):
    lines = [line for line in target_text(name).splitlines() if "max_stride_bytes" not in line]
    (path := tmp_path / "chip.toml").write_text("\n".join(lines))
    with pytest.raises(TilecError, match=r"dma\.max_stride_bytes is missing"):
        load_target(path)
    path.write_text(path.read_text().replace("format = 2", "format = 1"))
    assert (load_target(path).dma, load_target(path).l3_dma) == (load_target(name).dma, load_target(name).l3_dma)

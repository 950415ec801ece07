import pytest

from lowasc.deploy import Board, emulate, firmware
from lowasc.errors import CheckError
from lowasc.training import budget, plan_training, train


@pytest.fixture(autouse=True)
def _arm_tools(require_tools):
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")


def test_a_mobile_network_sized_to_a_board_runs_on_it(tiny_scenes, tmp_path, monkeypatch):
    monkeypatch.setitem(budget._WIDTHS, "mobile", (8, 16, 40))  # each width tried is a build
    board = Board(clock_mhz=12, flash_bytes=80_000, ram_bytes=32_000)
    result = train(tiny_scenes, model="mobile", features="board", epochs=1, board=board)
    run = emulate(firmware(result.system, output=tmp_path, target="cortex-m4", self_test=False).path, clock_mhz=12)
    assert result.plan.model.options["width"] == 16
    assert run.takes == "audio"
    assert run.real_time
    assert run.flash_bytes <= board.flash_bytes
    assert run.ram_bytes <= board.ram_bytes


def test_a_network_too_large_for_the_board_is_refused():
    with pytest.raises(CheckError, match=r"it needs [\d,]+ B of RAM, not 1,000"):
        plan_training("cnn2d_7", classes=3, clip_seconds=1, features="board", board=Board(ram_bytes=1000))

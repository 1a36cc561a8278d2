import pytest

from muster.agent.hardware.discovery import Discovery
from muster.errors import BadInput


def test_declared_cards_can_be_added_or_faulted_but_not_renumbered(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices = tmp_path / "devices.yaml"
    discovery = Discovery(None, str(devices))
    for text, problems in [
        ("{model: T4}", [""]),
        ("[{model: T4, problem: hot}, {model: A100}]", ["hot", ""]),
    ]:
        devices.write_text(text)
        assert [gpu.problem for gpu in discovery.hardware().gpus] == problems
    for text in ("{model: A100}", ""):
        devices.write_text(text)
        with pytest.raises(BadInput, match="removed or moved"):
            discovery.hardware()

import subprocess
import sys
import sysconfig
import venv

from tests.support.needs import REPOSITORY


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    """The dependencies are borrowed from this environment, so that no index is needed."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    install = ["install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = {"cwd": tmp_path, "env": {"PATH": f"{python.parent}:/usr/bin:/bin"}, "text": True}
    found = subprocess.check_output(
        [python, "-c", "import muster; print(muster.__file__)"], **options
    )
    assert found.startswith(str(site))
    demo = subprocess.check_output(["sh", REPOSITORY / "examples" / "demo.sh"], **options)
    assert "20/20 succeeded" in demo
    assert "3/3 healthy" in demo

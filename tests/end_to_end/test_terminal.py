"""`shell`, `run --tty` and `run --stdin`, through a real terminal and real pipes."""

import hashlib
import signal
import subprocess
from random import Random

from tests.support import needs
from tests.support.cluster import eventually, is_alive, until_file
from tests.support.terminal import Terminal


def test_a_shell_has_a_window_job_control_ctrl_c_and_an_exit_code(anyones_cluster):
    with Terminal(anyones_cluster, "shell", size=(31, 101)) as terminal:
        assert terminal.ask("stty size; echo $TERM").split() == ["31", "101", "xterm"]
        terminal.resize(40, 120)
        eventually(lambda: terminal.ask("stty size") == "40 120")
        terminal.type("sh -c 'echo sl\"\"eeping; exec sleep 600'\n")
        terminal.expect("sleeping")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("kill %1; sh -c 'echo ag\"\"ain; exec sleep 600'\n")
        terminal.expect("again")
        terminal.type("\x03")
        terminal.expect(r"\^C")
        assert terminal.ask("echo $?") == "130"
        terminal.type("exit 7\n")
        assert (terminal.exit_code(), terminal.is_restored) == (7, True)


def test_pdb_and_vim_work(cluster):
    with Terminal(
        cluster, "run", "--tty", "python", "-c", "x = 6\nbreakpoint()\nprint('on')"
    ) as pdb:
        pdb.expect(r"\(Pdb\) ")
        pdb.type("p x * 7\nc\n")
        pdb.expect(r"(?s)42.*on")
        assert pdb.exit_code() == 0
    with Terminal(cluster, "run", "--tty", needs.program("vi"), "note") as vim:
        vim.expect("note")
        vim.type("ihello\x1b:wq\r")
        assert vim.exit_code() == 0
    assert cluster.lines_of("note") == ["hello"]


def test_a_stop_ends_a_shell_at_once_and_gives_the_terminal_back(cluster):
    with Terminal(cluster, "shell", "--name", "idle", "--grace", "1h") as terminal:
        assert terminal.ask("echo $MUSTER_JOB") == "idle"
        cluster.muster("stop", "idle")
        terminal.expect("idle was stopped")
        assert (terminal.exit_code(), terminal.is_restored) == (125, True)


def test_a_shell_whose_client_has_gone_is_stopped(cluster):
    with Terminal(cluster, "shell", "--name", "left", "--reconnect-within", "5s") as terminal:
        pid = int(terminal.ask("echo $$"))
        terminal.process.send_signal(signal.SIGTERM)
        assert (terminal.exit_code(), terminal.is_restored) == (-signal.SIGTERM, True)
    (instance,) = cluster.when("left", "stopped")
    assert (instance["reason"], is_alive(pid)) == ("disconnected", False)


def test_a_shell_and_piped_input_outlast_both_daemons(fresh):
    fresh.muster("up")
    data = Random(0).randbytes(3 * 2**20)
    script = f"head -c 1 > first; echo > began; {until_file('go')}; cat first - | sha256sum"
    piped = fresh.start("run", "--cpu", "0.1", "--stdin", "sh", "-c", script, stdin=subprocess.PIPE)
    piped.stdin.write(data[:50_000])
    piped.stdin.flush()
    with Terminal(fresh, "shell", "--cpu", "0.1") as terminal:
        pid = terminal.ask("echo $$")
        fresh.lines_of("began")
        fresh.kill("server", "agent")
        fresh.muster("up")
        assert terminal.ask("echo $$") == pid
    (fresh.work / "go").touch()
    out, _ = piped.communicate(data[50_000:])
    assert (piped.returncode, out.split()[0].decode()) == (0, hashlib.sha256(data).hexdigest())


def test_input_passes_exactly_and_ends(anyones_cluster):
    data = Random(1).randbytes(2**21)
    assert anyones_cluster.muster("run", "--stdin", "cat", stdin=data, text=False).stdout == data
    assert anyones_cluster.muster("run", "-i", "head", "-c", "0", stdin=data).stdout == ""
    assert anyones_cluster.muster("shell", stdin=b"echo hi; exit 4", status=4).stdout == "hi\n"
    assert "hi" in anyones_cluster.muster("run", "--tty", "cat", stdin=b"hi").stdout


def test_input_that_was_not_asked_for_is_left_and_it_says_what_to_add(cluster):
    done = cluster.muster("run", "--", "bash", stdin=b"echo hi\n")
    assert (done.stdout, "add --stdin" in done.stderr) == ("", True)
    assert cluster.muster("run", "--", "bash").stderr == ""
    assert "nobody" in cluster.muster("run", "-d", "--tty", "bash", status=2).stderr
    assert "one instance" in cluster.muster("run", "-i", "--count", "2", "cat", status=2).stderr

"""Finds the command, and turns whatever ends it into one message and an exit status."""

import contextlib
import os
import sys
from importlib import import_module

import click

import muster
from muster.cli.common.output import complain
from muster.errors import MusterError

EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

# The sections of `muster --help`, with each command as FOLDER.MODULE.NAME.
_LAYOUT = {
    "Run work": "work.run.run work.run.shell work.apply.apply work.jobs.wait work.logs.logs",
    "Get inside": "work.inside.exec work.steps.launch work.inside.forward work.signals.signal",
    "Serve": "serving.proxy.proxy work.jobs.restart work.secrets.secret",
    "Look": "looking.lists.jobs looking.lists.ps looking.lists.queue looking.show.show "
    "looking.lists.nodes looking.watch.endpoints looking.topology.topology looking.ui.ui",
    "Explain": "looking.explain.why looking.explain.history looking.watch.events "
    "looking.simulate.simulate looking.replay.replay",
    "Change": "work.jobs.update work.jobs.hold work.jobs.requeue work.jobs.scale work.jobs.stop "
    "work.jobs.rerun work.jobs.trigger work.jobs.delete",
    "Volumes and providers": "work.resources.volumes work.resources.volume work.resources.reserve "
    "work.resources.unreserve work.resources.operate work.resources.operations "
    "work.resources.abandon",
    "Run a cluster": "serving.local.up serving.local.down serving.daemons.server "
    "serving.daemons.agent serving.kube.kube",
    "Share a cluster": "admin.quotas.quota admin.quotas.usage admin.slurm.slurm",
    "Back up and restore": "admin.backups.backup admin.backups.restore admin.backups.release",
    "Get access": "admin.access.token admin.access.login admin.access.logout",
    "Maintain nodes": "admin.nodes.cordon admin.nodes.uncordon admin.nodes.drain "
    "admin.nodes.forget admin.nodes.roll-call",
}
_SYNONYMS = {
    "cancel": "stop",
    "kill": "stop",
    "submit": "run",
    "status": "jobs",
    "describe": "show",
    "ssh": "shell",
}
_PLACES = [place.rsplit(".", 1) for section in _LAYOUT.values() for place in section.split()]
SECTIONS = {
    title: [place.rpartition(".")[2] for place in section.split()]
    for title, section in _LAYOUT.items()
}
_MODULES = {name: module for module, name in _PLACES}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            command: click.Command = getattr(
                import_module(f"muster.cli.{_MODULES[cmd_name]}"), cmd_name.replace("-", "_")
            )
            return command
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        from muster.documents.convert import suggestion  # Only a mistake pays for it.

        meant = _SYNONYMS.get(cmd_name, cmd_name)
        ctx.fail(f"there is no command {cmd_name!r}{suggestion(meant, _MODULES)}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(n, c.get_short_help_str(70)) for n, c in commands if c])


@click.group("muster", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(muster.__version__, message="muster %(version)s")
def root() -> None:
    """Run services and batch tasks on Linux machines.

    To begin, try `muster run -- hostname`. State lives in MUSTER_HOME.
    """


def run_command_line() -> None:
    # Tearing the interpreter down would add a tenth to a command's time. Every write is flushed.
    os._exit(_run())


def _run() -> int:
    try:
        if "_MUSTER_COMPLETE" in os.environ:
            root.main(prog_name="muster")
        # Not through click's `main`, which turns Ctrl-C and a closed pipe into status 1.
        with root.make_context("muster", sys.argv[1:]) as ctx:
            return root.invoke(ctx) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "muster"
        complain(f"{error.format_message()}\nSee `{path} --help`.")
        return error.exit_code
    except MusterError as error:
        complain(error.message)
        return error.exit_status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except OSError as error:
        with contextlib.suppress(OSError):
            complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1

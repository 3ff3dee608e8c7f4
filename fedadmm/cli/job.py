"""What the commands that write a folder share. Only the root loads the code that writes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fedadmm.methods.dispatch import Result
from fedadmm.network.world import World
from fedadmm.options.declare import OptionGroup, declarations
from fedadmm.options.fit import OutputOptions
from fedadmm.options.studies import FolderOptions
from fedadmm.store.write import held

Done = tuple[Result, Callable[[], str]]
"""A fit, and a function that gives the root the text to print."""


@contextmanager
def claimed(world: World, output: OutputOptions | FolderOptions, **how: Any) -> Iterator[None]:
    """Collective. Meanwhile no other job can write to the folder, if there is one.

    A run's folder is held only once `claim` allows it. A study's journal sees to that itself.
    """
    with ExitStack() as stack:
        with world.together():
            if world.is_root and output.out:
                from fedadmm.store.run_folder import claim

                if isinstance(output, OutputOptions):
                    claim(output.out, output.overwrite, **how)
                stack.enter_context(held(output.out))
        yield


def paths_in(*groups: OptionGroup) -> list[str]:
    """The values of those options that may name a file."""
    declared = [(group, *entry) for group in groups for entry in declarations(group).items()]
    values = [getattr(group, name) for group, name, one in declared if "FILE" in one.kind.metavar]
    return [value for value in values if isinstance(value, str)]


def write_result(result: Result, output: OutputOptions, **more: Any) -> None:
    """On the root. `more` goes into run.json."""
    from fedadmm.report.folder import write_folder

    record = result.record()
    record |= more | {"settings": record["settings"] | more.get("settings", {})}
    for warning in write_folder(output, result.tables(), record):
        result.notes.warn(warning)


def summary_of(result: Result, output: OutputOptions, device: str | None = None) -> str:
    """On the root. `device` is what the data call one."""
    from fedadmm.report.findings import Findings
    from fedadmm.report.summary import summary

    return f"{summary(Findings.in_memory(result, device))}\n{'written to':<11}{output.out}"

"""`yolosdk backends`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from yolosdk.cli.options import ConfigOption, JsonOption
from yolosdk.cli.output import print_json, print_table
from yolosdk.errors import BackendError

if TYPE_CHECKING:
    from yolosdk.backend import BackendInfo


@dataclass
class Listing:
    name: str
    status: str
    """`ready`, `installed` (not loaded), `missing` or `broken`."""
    capabilities: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    mend: str | None = None


def backends(
    quick: Annotated[bool, typer.Option("--quick", help="Import no framework, and so list no devices.")] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the backends, best first: what is installed, on which devices, and how to get the rest.

    Example: yolosdk backends
    """
    from yolosdk.backend import list_backends
    from yolosdk.backend.hooks import registered
    from yolosdk.progress import track

    listings = [_examine(info, quick) for info in track(list_backends(), "Loading backends")]
    listings += [
        Listing(name, "broken", mend=f"the plugin failed to register ({failure}): reinstall or update it")
        for name, failure in registered("yolosdk_backends").failures.items()
    ]
    if json:
        print_json([asdict(listing) for listing in listings])
        return
    rows = []
    for listing in listings:
        versions = [f"{package} {number}" for package, number in listing.versions.items()]
        lists = versions, listing.devices, listing.capabilities
        rows.append([listing.name, listing.status, *(", ".join(each) or "-" for each in lists)])
    print_table(["backend", "status", "version", "devices", "capabilities"], rows, left=5)
    print("\nops: reorg, targets and loss.  network: runs models.  train: trains them.")
    for listing in listings:
        if listing.mend:
            print(f"{listing.name}: {listing.mend}")


def _examine(info: "BackendInfo", quick: bool) -> Listing:
    from yolosdk.backend import CONTRACT, get_backend
    from yolosdk.backend.selection import install_command, missing_modules

    if missing_modules(info):
        return Listing(info.name, "missing", info.capabilities, mend=install_command(info))
    listing = Listing(info.name, "installed", info.capabilities, _versions(info.requires or ("numpy",)))
    # Another contract version is refused before anything is imported.
    if not quick or info.contract != CONTRACT:
        try:
            listing.devices, listing.status = get_backend(info.name).available_devices(), "ready"
        except BackendError as error:
            listing.status, listing.mend = "broken", str(error)
        except Exception as error:
            listing.status, listing.mend = "broken", f"cannot list its devices ({type(error).__name__}: {error})"
    return listing


def _versions(modules: tuple[str, ...]) -> dict[str, str]:
    """Give the distributions that hold these modules, since their names tell a CPU build from a CUDA one."""
    from importlib.metadata import version

    return {package: version(package) for module in modules for package in _distributions().get(module, ())}


@cache
def _distributions() -> Mapping[str, list[str]]:
    from importlib.metadata import packages_distributions

    return packages_distributions()

"""The pluggy hooks. They only register; after that, calls are direct."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

import pluggy

if TYPE_CHECKING:
    from yolosdk.backend.base import Backend
    from yolosdk.backend.contract import BackendConfig

CONTRACT = 1
"""The version of `ArrayOps`, `Backend`, `Network` and `TrainStep` that this release speaks."""

Capability = Literal["ops", "network", "train"]
"""Reorg, targets and loss; running networks; training them."""

hookspec = pluggy.HookspecMarker("yolosdk")
hookimpl = pluggy.HookimplMarker("yolosdk")


@dataclass(frozen=True)
class BackendInfo:
    """What a plugin says about a backend, without importing its framework."""

    name: str
    requires: tuple[str, ...]
    """The modules that must be installed."""
    load: Callable[["BackendConfig"], "Backend"]
    extra: str | None = None
    """The extra of yolosdk that installs those modules, if there is one."""
    capabilities: tuple[Capability, ...] = ("ops",)
    priority: int = 0
    """Of the backends that can do a job, the highest is chosen."""
    contract: int = 1
    """The contract version that the plugin was written for. Write the number, and not `CONTRACT`."""


class Hooks:
    @hookspec
    def yolosdk_backends(self) -> list[BackendInfo]:
        """List this plugin's backends."""
        raise NotImplementedError

    @hookspec
    def yolosdk_datasets(self) -> list[Any]:
        """List this plugin's dataset readers, as `yolosdk.data.DatasetReader`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Registered:
    entries: tuple[Any, ...]
    failures: dict[str, str]
    """For each plugin that raised, by the name of its entry point: what it raised."""


@cache
def registered(hook: Literal["yolosdk_backends", "yolosdk_datasets"]) -> Registered:
    """Call one hook of every installed plugin. Each is called apart, so that a broken one harms no other."""
    entries, failures = [], {}
    for point in entry_points(group="yolosdk"):
        manager = pluggy.PluginManager("yolosdk")
        manager.add_hookspecs(Hooks)
        try:
            manager.register(point.load())
            entries += [entry for listed in getattr(manager.hook, hook)() for entry in listed]
        except Exception as error:
            failures[point.name] = f"{type(error).__name__}: {error}"
    return Registered(tuple(entries), failures)

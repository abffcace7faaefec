"""Scan, plan, write, check, rename. `split` and `thin` are two plans for this one pipeline."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from kpack.errors import KpackError
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.gpus.unknown import UnknownKeys
from kpack.output.writer import Writer
from kpack.pipeline.delivery import Built, Delivery
from kpack.pipeline.device_code import DeviceCode
from kpack.pipeline.session import Resources, Session
from kpack.results import Effort, Result, WheelResult
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel

P = TypeVar("P")
# Is given the staged outputs and their source, and raises if they are not right.
Check = Callable[[Sequence[Path], Path, Registry, Resources], None]


class _Scanned(NamedTuple):
    inventory: Inventory[Wheel]
    code: DeviceCode


@dataclass(frozen=True, kw_only=True)
class Repack(Generic[P]):
    plan: Callable[[Inventory[Wheel], DeviceCode], P]
    write: Callable[[P, Inventory[Wheel], Writer], Built]
    registry: Registry
    rules: DatabaseRules
    resources: Resources
    effort: Effort
    dry_run: bool
    check: Check | None
    unpacked: bool = False

    def run(self, paths: Sequence[Path], out: Path) -> Result:
        delivery = Delivery(out, paths, self.unpacked)
        results = []
        with ExitStack() as first:
            # Only one wheel at a time takes up scratch space, so all but one are read twice.
            session = first.enter_context(self.resources.session())
            scanned = self._check_all(paths, delivery, session)
            with delivery.open(self.dry_run):
                results.append(self._write(scanned, delivery, session))
                del scanned
                first.close()
                for path in paths[1:]:
                    with self.resources.session() as session:
                        scanned = self._scan(session.open(path), session)
                        results.append(self._write(scanned, delivery, session))
                        del scanned
                if self.check and delivery.stage:
                    for result in results:
                        staged = [delivery.stage / output.path.name for output in result.outputs]
                        self.check(staged, result.source, self.registry, self.resources)
        return Result(tuple(results), self.dry_run, verified=bool(self.check and delivery.stage))

    def _scan(self, wheel: Wheel, session: Session) -> _Scanned:
        inventory = session.scan(wheel)
        return _Scanned(inventory, DeviceCode.of(inventory, self.rules, self.registry))

    def _check_all(self, paths: Sequence[Path], delivery: Delivery, first: Session) -> _Scanned:
        """Refuse whatever any of the wheels would be refused for, unknown keys before all else."""
        unknown, refusals = UnknownKeys(self.registry), []

        def examine(path: Path, session: Session) -> _Scanned:
            wheel = session.open(path)
            delivery.claim(wheel.name, path)
            scanned = self._scan(wheel, session)
            scanned.code.report_unknown(unknown)
            if not unknown.keys and len(paths) > 1:
                try:
                    self._plan(scanned)
                except KpackError as error:
                    refusals.append(KpackError(*error.lines))
            return scanned

        for path in paths[1:]:
            with self.resources.session() as session:
                examine(path, session)
        scanned = examine(paths[0], first)
        unknown.refuse()
        if refusals:
            raise refusals[0]
        return scanned

    def _plan(self, scanned: _Scanned) -> P:
        inventory, code = scanned
        code.refuse_invalid_targets()
        code.refuse_split()
        return self.plan(inventory, code)

    def _write(self, scanned: _Scanned, delivery: Delivery, session: Session) -> WheelResult:
        writer = Writer(session, self.effort, deflate=not self.unpacked)
        built = self.write(self._plan(scanned), scanned.inventory, writer)
        return delivery.deliver([scanned.inventory], built, session)

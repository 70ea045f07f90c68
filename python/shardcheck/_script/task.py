"""What each rank does in one run of a script."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardcheck._record.steps import StepTracker
from shardcheck._record.stop import is_deliberate
from shardcheck._script.batch_norm import note_local_batch_norm, split_batch_norm
from shardcheck._script.checkpoints import Checkpoints
from shardcheck._script.data_plan import DataPlan
from shardcheck._script.loaders import Loaders
from shardcheck._script.models import Model
from shardcheck._script.modes import DropoutMasks, Functions, WideOps
from shardcheck._script.nominal_types import NominalTypes
from shardcheck._script.nudge import Nudge
from shardcheck._script.op_clues import OpClues
from shardcheck._script.origins import Origins
from shardcheck._script.outputs import InputRecorder, OutputRecorder
from shardcheck._script.replay import GradientFeed, Replay
from shardcheck._script.run import Run
from shardcheck._script.settings import note_rates, note_seeds
from shardcheck._script.state import StateRecorder
from shardcheck._script.training import Training, Watcher
from shardcheck._script.values import RecordedRun, ValueLog
from shardcheck._script.widening import widen_in_place, widen_policies
from shardcheck._script.wrappers import Wrappers, note_replicated_inputs
from shardcheck._torch.gpu import keep_full_precision, run_everywhere


@contextmanager
def watching(run: Run) -> Iterator[None]:
    tracker = StepTracker.active
    assert tracker
    writer = tracker.writer
    log = ValueLog(run.folder, writer.rank, writer.mesh.rank_count)
    with ExitStack() as patches:
        training = Training(log, patches, run.steps, tracker.cut_short)
        training.is_guest = run.kind == "beside"
        is_widened = run.kind not in ("written", "beside")
        recorder = StateRecorder(training, lambda: writer.call_count, is_widened=is_widened)
        if is_widened:
            _watch_widened(run, training, recorder, patches)
        else:
            _watch_as_written(training, recorder, patches)
        if run.kind == "written":
            run_everywhere(lambda: Functions(training), patches)
        training.libraries.install(run.adapters)
        try:
            yield
        except (Exception, SystemExit) as error:
            if is_deliberate(error, counts_torch=not training.models.slots):
                log.clue("refuses")
            raise
        training.finish()


def _watch_as_written(training: Training, recorder: Watcher, patches: ExitStack) -> None:
    checkpoints, wrappers = Checkpoints(training, patches), Wrappers(training, patches)
    training.watchers += [recorder, InputRecorder(training), wrappers, checkpoints]
    note_local_batch_norm(training, patches)
    note_seeds(training, patches)
    note_rates(training, patches)
    run_everywhere(lambda: DropoutMasks(training), patches)


def _watch_widened(run: Run, training: Training, recorder: Watcher, patches: ExitStack) -> None:
    wide = NominalTypes(patches, training.libraries.has_module)
    widen_policies(patches)
    keep_full_precision(patches)
    training.watchers.append(_WideModels())
    clues = OpClues(training)
    plan = None
    if run.kind == "reference":
        assert run.mesh_folder and run.usage is not None
        mesh = RecordedRun(run.mesh_folder)
        plan = DataPlan(mesh, run.usage, is_alone=run.is_alone)
        checkpoints = Checkpoints(training, patches)
        replay = Replay(training, mesh, plan, lambda: checkpoints.has_loaded)
        origins = Origins(training, replay.replace)
        training.watchers += [replay, recorder, GradientFeed(replay), checkpoints]
        training.loss_scale = run.loss_scale
        split_batch_norm(training, origins, replay.local_norms, patches)
    else:
        origins = Origins(training, None)
        if run.kind == "nudged":
            assert run.mesh_folder
            training.watchers.append(Nudge(training, RecordedRun(run.mesh_folder), run.direction))
        training.watchers += [recorder, InputRecorder(training), Wrappers(training, patches)]
        note_local_batch_norm(training, patches)
        note_replicated_inputs(training, patches)
        note_rates(training, patches)
    training.watchers += [origins, clues, OutputRecorder(training)]
    loaders = Loaders(training.log, origins, plan)
    loaders.install(patches)
    training.libraries.on_adapter.append(functools.partial(loaders.follow_library, patches))
    origins.install(patches)
    run_everywhere(lambda: WideOps(clues, wide), patches)
    run_everywhere(lambda: Functions(training, origins, wide), patches)


class _WideModels(Watcher):
    def on_model(self, model: Model) -> None:
        widen_in_place(model.root)

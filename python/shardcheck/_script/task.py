"""What each rank does in one run of a script."""

from __future__ import annotations

from contextlib import ExitStack

from shardcheck._record.steps import StepTracker
from shardcheck._script.batch_norm import note_local_batch_norm, split_batch_norm
from shardcheck._script.checkpoints import Checkpoints
from shardcheck._script.data_plan import DataPlan
from shardcheck._script.loaders import Loaders
from shardcheck._script.models import Model
from shardcheck._script.modes import DropoutMasks, Functions, WideOps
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
from shardcheck._script.widening import WideFunctions, widen_in_place, widen_policies
from shardcheck._script.wrappers import Wrappers, note_replicated_inputs
from shardcheck._torch.gpu import keep_full_precision, run_everywhere


def carry_out(run: Run) -> None:
    tracker = StepTracker.active
    assert tracker
    writer = tracker.writer
    log = ValueLog(run.folder, writer.rank, writer.mesh.rank_count)
    with ExitStack() as patches:
        training = Training(log, patches, run.steps, tracker.cut_short)
        is_widened = run.kind != "written"
        recorder = StateRecorder(training, lambda: writer.call_count, is_widened=is_widened)
        if is_widened:
            _watch_widened(run, training, recorder, patches)
        else:
            _watch_as_written(training, recorder, patches)
        run.train()
        training.finish()


def _watch_as_written(training: Training, recorder: Watcher, patches: ExitStack) -> None:
    checkpoints, wrappers = Checkpoints(training, patches), Wrappers(training, patches)
    training.watchers += [recorder, InputRecorder(training), wrappers, checkpoints]
    note_local_batch_norm(training, patches)
    note_seeds(training, patches)
    note_rates(training, patches)
    run_everywhere(lambda: DropoutMasks(training), patches)
    run_everywhere(lambda: Functions(training), patches)


def _watch_widened(run: Run, training: Training, recorder: Watcher, patches: ExitStack) -> None:
    wide = WideFunctions(patches)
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
    Loaders(training.log, origins, plan).install(patches)
    origins.install(patches)
    run_everywhere(lambda: WideOps(clues), patches)
    run_everywhere(lambda: Functions(training, origins, wide), patches)


class _WideModels(Watcher):
    def on_model(self, model: Model) -> None:
        widen_in_place(model.root)

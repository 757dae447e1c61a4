"""This is SchNetPack's training task, with checkpoints of plain data and exact resumption."""

import copy
import os
import random
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import hydra
import numpy as np
import torch
from schnetpack import properties
from schnetpack.model import NeuralNetworkPotential
from schnetpack.task import AtomisticTask, UnsupervisedModelOutput
from schnetpack.transform import Transform
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..compiler import full_precision
from ..data.cache import Batch
from ..data.module import CachedDataModule
from ..inference import model_file
from ..inference.architecture import portable
from ..inference.model_file import Description, ModelFile
from ..keys import PROGRESS
from ..migrations import upgrade_weights
from ..protocols import HasReferences, follows, needs_of
from ..replay import graph
from ..replay.padding import replayable
from .comparison import Comparison
from .curriculum import Curriculum
from .description import adapt_representation, describe
from .electronic import add_embeddings, embedded
from .fine_tuning import Pretrained
from .finished import FinishedTask, write_model_files
from .losses import Losses, touching
from .matrices import MatrixOptimizer
from .properties import add_heads
from .replay import ReplayedModel
from .reports import LearningCurve, TestErrors
from .resuming import apply_new_settings, require_same_model
from .schedule import Clock, WarmupDecay
from .targets import Target, drop_idle_heads, sizes_key, trainable


class Task(AtomisticTask):
    """This trains `model`, and validates, tests and saves `averaged`, a running average of it.

    Args:
        model: the network to train.
        outputs: SchNetPack's `ModelOutput`s or our `Target`s, or their configs.
        architecture: the config that `model` was built from, which goes into the model file.
        pretrained: a model to start from.
        electronic_inputs: whether a charge or spin that varies becomes an input.
        plots: whether to plot the learning curve and the test errors.
        trusted: the names of classes of your own that only `pretrained` has.
        stages: the arguments of `Stages`, for a run in stages. Those settle the optimiser's rate
            and decay, where these are None.
        teacher: what the first stage learns from; see `Curriculum`.
        properties: the `names` of labels that get their heads from the data, and whether each is
            `extensive`.
        options: the other arguments of `schnetpack.AtomisticTask`.
    """

    model: NeuralNetworkPotential
    description: Description
    outputs: Any
    targets: dict[str, str]  # the label that each output is trained on

    def __init__(
        self,
        model: NeuralNetworkPotential,
        outputs: Sequence[Any],
        architecture: dict[str, Any],
        pretrained: str | None = None,
        electronic_inputs: bool = True,
        plots: bool = True,
        trusted: Sequence[str] = (),
        stages: Mapping[str, float] | None = None,
        teacher: str | None = "auto",
        properties: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        # Hydra must not instantiate `architecture`, so it leaves `outputs` to us as well.
        outputs = [hydra.utils.instantiate(o) if isinstance(o, dict) else o for o in outputs]
        super().__init__(model, outputs, **options)
        self.architecture = portable(architecture)
        self.pretrained = pretrained
        self.electronic_inputs = electronic_inputs
        self.plots = plots
        self.properties = properties
        self.progress = 0.0  # of the whole run
        self.curriculum = None if stages is None else Curriculum(stages, teacher, bool(pretrained))
        if stages is None and teacher not in (None, "auto", "none"):
            raise ValueError("task.teacher needs the stages of recipe=forcefield")
        self._curve = LearningCurve()
        self.average_decay = 0.0  # set by the WeightAverage callback
        self.schedule: Any = None
        self._replayed: ReplayedModel | None = None
        self._validation: list[Tensor] = []
        self._schedule_state: dict[str, Any] | None = None
        # The classes that the user's config has built already are safe to build again.
        self._trusted = {*map(type, model.modules()), *map(hydra.utils.get_class, trusted)}
        self._stored_objective: object = None

    def save_hyperparameters(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the base class would pickle the model into every checkpoint."""

    @property
    def _data(self) -> CachedDataModule:
        data: CachedDataModule = self.trainer.datamodule
        return data

    @property
    def data_transforms(self) -> list[nn.Module]:
        """These transforms do once what the model would otherwise work out for every batch."""
        return [] if self.pretrained else list(needs_of(self.model.representation).transforms)

    def setup(self, stage: str | None = None) -> None:
        if not hasattr(self, "averaged"):
            self._prepare(self._data)
        self._data.finish_batch = self._comparison.select

    def _prepare(self, data: CachedDataModule) -> None:
        """Settle all that the data decide: the targets, the inputs and the model's offsets."""
        if self.properties:
            self.outputs = nn.ModuleList(
                add_heads(self.model, self.architecture, self.properties, data)
            )
        parent = None
        if self.pretrained:
            parent = Pretrained(self.pretrained, data.launch_dir, self._trusted)
            parent.check(data)
            self.model, self.architecture = parent.adopt(self.architecture)
        self._choose_targets(data)
        if self.electronic_inputs:
            add_embeddings(self.model, self.architecture, data)
        incomplete = data.incomplete_labels(self.targets.values())
        self._comparison = Comparison(self.targets, incomplete, embedded(self.model))
        data.finish_batch = self._comparison.select
        adapt_representation(self.model, self.architecture, data)
        self.description = describe(self.model, self.architecture, self.targets, data)
        self.model.initialize_transforms(data)
        for head in self.model.output_modules:
            # SchNetPack has just called `datamodule` of each `Transform` that has one of its own.
            fits_itself = (
                isinstance(head, Transform) and type(head).datamodule is not Transform.datamodule
            )
            if not fits_itself and follows(head, HasReferences) and head.output_key in self.targets:
                data.fit_references(head)
        if parent:
            self.description = parent.hand_over(self.model, self.description, data)
        self.averaged = copy.deepcopy(self.model).requires_grad_(False)
        # What follows the progress, such as direction noise, would disturb a trained model.
        self._progress_until = 0 if parent else needs_of(self.model.representation).progress_until

    def _choose_targets(self, data: CachedDataModule) -> None:
        if any(isinstance(output, Target) for output in self.outputs):
            self.outputs = nn.ModuleList(trainable(self.outputs, data.training_labels()))
            names = {output.name for output in self.outputs}
            self.architecture = drop_idle_heads(self.model, self.architecture, names)
            self.grad_enabled = bool(self.model.required_derivatives)
        self.targets = {
            output.name: output.target_property
            for output in self.outputs
            if not isinstance(output, UnsupervisedModelOutput)
        }
        # A scan refuses a label that the data lack, unless a transform might still make it.
        if not data.train_dataset.stages.per_structure:
            next(data.scan(list(self.targets.values())))

    # Steps

    def _compare(
        self, model: NeuralNetworkPotential, batch: Batch, subset: str
    ) -> tuple[Batch, Batch]:
        if subset == "train":
            predicted, labels = self._comparison(model, batch, as_served=False, run=self._replayed)
        else:  # in the precision that the model will be served in
            with torch.set_grad_enabled(self.grad_enabled), full_precision(batch[properties.R]):
                predicted, labels = self._comparison(model, batch, as_served=subset == "test")
        predicted, labels = self.apply_constraints(predicted, labels)
        return predicted, labels

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if self.curriculum and self.trainer.training:
            return self.curriculum.batch_for(self.trainer, batch, self._comparison)
        return batch

    def _follow_schedules(self, batch: Batch) -> None:
        """Set the learning rate, and tell a model that asks how far its first stage has come."""
        clock, stages = Clock.of(self.trainer), self.curriculum and self.curriculum.stages
        self.progress = clock.progress(steps_ahead=1)
        progress = partial(stages.progress, clock) if stages else clock.progress
        if (not stages or stages.is_first) and progress() < self._progress_until:
            batch[PROGRESS] = batch[properties.R].new_full((), progress())
        if isinstance(self.schedule, WarmupDecay):
            if stages:
                self.schedule.restart(self._optimizer_settings())
            self.schedule.move_to(progress(steps_ahead=0.5))

    def on_train_batch_end(self, *args: Any) -> None:
        if self.curriculum:
            self.curriculum.stages.after_step(Clock.of(self.trainer))
        # Ranks on unlike processors round differently, and SOAP's eigenbases would amplify that.
        if self.trainer.world_size > 1 and self.global_step % 100 == 0:
            for parameter in self.model.parameters():
                torch.distributed.broadcast(parameter.detach(), src=0)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._follow_schedules(batch)
        predicted, labels = self._compare(self.model, batch, "train")
        loss = Losses.of(self.outputs, predicted, labels).share(self.trainer.strategy)
        self._curve.add_training(loss)
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:
            mean = self.trainer.strategy.reduce(loss.detach().clone())
            self._require_finite(mean, "the training loss")
            self.log("train_loss", mean)
            self.log_metrics(predicted, labels, "train")
        if self.trainer.world_size > 1:
            loss = touching(loss, self._raw_parameters)
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # Forces make the positions require a gradient too, which nothing would use.
        loss.backward(inputs=[p for p in self._raw_parameters if p.requires_grad])

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        # Early on the average is shorter, so that it forgets the initial weights.
        decay = min(self.average_decay, self.global_step / (self.global_step + 9))
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged_parameters, self._raw_parameters, 1 - decay)

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Batch]:
        predicted, labels = self._compare(self.averaged, batch, "val")
        self._validation.append(Losses.of(self.outputs, predicted, labels).sums())
        self.log_metrics(predicted, labels, "val")
        return {"predicted": predicted, "labels": labels}

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        predicted, labels = self._compare(self.averaged, batch, "test")
        for name, label in self.targets.items():
            self.test_errors.add(name, predicted[name], labels[label], labels[sizes_key(label)])

    # Epochs

    def on_train_start(self) -> None:
        self._averaged_parameters = list(self.averaged.parameters())
        self._raw_parameters = list(self.model.parameters())
        if graph.available(self.device) and replayable(self.model):
            self._replayed = ReplayedModel(self.model, [each.name for each in self.outputs])
        if self.curriculum:
            if self.global_step and self.has_new_objective:
                self.curriculum.stages.forget_losses()
            self.curriculum.start(self.trainer, self._data, self.description)
            self.curriculum.show_structures([self.model, self.averaged], self.device)

    def on_train_end(self) -> None:
        if self.curriculum:
            self.curriculum.end(self.trainer)
        self._replayed = None
        if self.plots and self.trainer.is_global_zero:
            self._curve.plot()

    def on_train_epoch_start(self) -> None:
        # Then dropout and random transforms do not depend on where the run was resumed.
        entropy = [self._data.seed, self.current_epoch, self.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)

    def on_validation_model_eval(self) -> None:
        for averaged, raw in zip(self.averaged.buffers(), self.model.buffers(), strict=True):
            averaged.copy_(raw.detach())
        super().on_validation_model_eval()

    def on_validation_epoch_end(self) -> None:
        if self._validation:
            sums = torch.stack(self._validation).sum(dim=0)
            self._validation = []
            loss = Losses.mean(self.trainer.strategy.reduce(sums, reduce_op="sum"))
            self.log("val_loss", loss, prog_bar=True, sync_dist=True)
            self._curve.add_validation(self.global_step, loss)
            is_training = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
            if self.curriculum and is_training:
                self.curriculum.after_validation(self.trainer, float(loss))

    def on_train_epoch_end(self) -> None:
        # The schedule steps here, since Lightning would do it only after writing the checkpoint.
        if isinstance(self.schedule, ReduceLROnPlateau):
            if self.schedule_monitor in self.trainer.callback_metrics:
                self.schedule.step(float(self.trainer.callback_metrics[self.schedule_monitor]))
        elif hasattr(self.schedule, "step"):
            self.schedule.step()

    def on_test_start(self) -> None:
        self.test_errors = TestErrors()

    def on_test_epoch_end(self) -> None:
        for name, errors in self.test_errors.summary().items():
            for kind in ("mae", "rmse"):
                self.log(f"test_{name}_{kind}", errors[kind], sync_dist=True)
        if self.trainer.is_global_zero:
            self.test_errors.write(self.description.units, self.plots)
        tested = {"n_test": len(self._data.test_dataset), "test_errors": self.test_errors.record()}
        self.description.record.update(tested)

    def _require_finite(self, value: Tensor, what: str) -> None:
        if not value.isfinite().all():
            raise FloatingPointError(
                f"{what} became NaN or infinite by step {self.global_step}. The files of the last "
                "good epoch are kept. Lower globals.lr, or look for bad structures in the data"
            )

    def _optimizer_settings(self) -> dict[str, Any]:
        """Return the optimiser's arguments, with the present stage's in place of None."""
        defaults = self.curriculum.stages.settings if self.curriculum else {}
        given = self.optimizer_kwargs.items()
        return {name: defaults.get(name) if value is None else value for name, value in given}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        named = issubclass(self.optimizer_cls, MatrixOptimizer)
        parameters = self.model.named_parameters() if named else self.model.parameters()
        settings = self._optimizer_settings()
        if settings.get("fused") and self.trainer.precision.endswith("mixed"):
            settings["fused"] = False  # Lightning will not clip its gradients in mixed precision
        optimizer: torch.optim.Optimizer = self.optimizer_cls(parameters, **settings)
        if self.scheduler_cls:
            self.schedule = self.scheduler_cls(optimizer=optimizer, **self.scheduler_kwargs or {})
            if self._schedule_state is not None and hasattr(self.schedule, "load_state_dict"):
                self.schedule.load_state_dict(self._schedule_state)
        return optimizer

    # Files

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        norms = [parameter.detach().norm() for parameter in self.model.parameters()]
        self._require_finite(torch.stack(norms), "the weights")
        checkpoint[model_file.KEY] = ModelFile.of(self.description, self.averaged).encode()
        checkpoint["learning_curve"] = self._curve.history
        checkpoint["objective"] = self._objective()
        checkpoint["initial_lr"] = self.optimizer_kwargs.get("lr")
        if self.curriculum:
            checkpoint["curriculum"] = self.curriculum.state_dict()
        if hasattr(self.schedule, "state_dict"):
            checkpoint["schedule"] = self.schedule.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = ModelFile.decode(*checkpoint[model_file.KEY]).description
        require_same_model(stored, self.description)
        self.description = stored
        self._stored_objective = checkpoint.get("objective")
        checkpoint["state_dict"] = upgrade_weights(checkpoint["state_dict"])
        if self.curriculum and "curriculum" in checkpoint:
            self.curriculum.load_state_dict(checkpoint["curriculum"])
        apply_new_settings(checkpoint, self._optimizer_settings())
        self._schedule_state = checkpoint.get("schedule")
        self._curve.history = checkpoint.get("learning_curve", [])

    def _objective(self) -> list[str]:
        """Describe the loss. Values of the loss can be compared only while this stays the same."""
        traits = "name", "loss_weight", "loss_fn", "per_atom"
        terms = []
        for output in self.outputs:
            terms.append(repr([getattr(output, name, None) for name in traits]))
        return terms

    @property
    def is_taught(self) -> bool:
        """This says whether the run is still learning from a teacher."""
        return self.curriculum is not None and self.curriculum.stages.is_taught

    @property
    def has_new_objective(self) -> bool:
        """Say whether the loss may differ from that of the checkpoint that the run resumed."""
        return self._stored_objective != self._objective()

    def save_model(self, path: str, do_postprocessing: bool | None = None) -> None:
        """Write `best_model` at `path`, and `model.safetensors` beside it."""
        if self.global_rank == 0:
            write_model_files(ModelFile.of(self.description, self.averaged), path)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | os.PathLike[str]) -> FinishedTask:
        """Return the checkpoint's averaged model, for `spktrain` to save."""
        return FinishedTask(model_file.read(checkpoint_path))

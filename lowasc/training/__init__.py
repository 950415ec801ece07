"""From labelled audio to a calibrated system."""

from lowasc.training.planning import Plan, plan_training
from lowasc.training.presets import PRESETS
from lowasc.training.results import TrainingResult, TrainingSeries
from lowasc.training.schedule import Schedule
from lowasc.training.series import train_series
from lowasc.training.workflow import train

__all__ = ["PRESETS", "Plan", "Schedule", "TrainingResult", "TrainingSeries", "plan_training", "train", "train_series"]

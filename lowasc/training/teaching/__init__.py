"""Learning from teachers: any model or table, on clips, their crops and mixtures, and unlabelled audio."""

from lowasc.training.teaching.opening import Teacher
from lowasc.training.teaching.teachers import Teachers, open_teachers

__all__ = ["Teacher", "Teachers", "open_teachers"]

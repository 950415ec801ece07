"""Does a model fit? Its stored values, MACs, flash and RAM, judged by a challenge year's rules or your own."""

from lowasc.audit.auditing import assert_within_budget, audit
from lowasc.audit.inventory import Official
from lowasc.audit.verdict import Check, LayerCost, Verdict

__all__ = ["Check", "LayerCost", "Official", "Verdict", "assert_within_budget", "audit"]

"""Tuning records of AutoTVM, the auto-scheduler and MetaSchedule, read without TVM."""

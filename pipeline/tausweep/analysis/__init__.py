"""The statistics: functions that take runs or Polars frames of outcomes, and return frames."""

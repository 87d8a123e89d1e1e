"""From trials to expected results, the next trial, the choice and its reasons. All pure."""

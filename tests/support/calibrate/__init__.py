"""Error rates by simulation. `make calibrate` writes the tables of docs/calibration.md.

Runs go from arrays to the estimators, without the engine. tests/calibration/ shows that this gives
what `analyze` gives.
"""

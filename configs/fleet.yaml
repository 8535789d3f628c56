# `kpcamon fleet fleet.yaml -o models` writes models/NAME.onnx for each asset.
# For one export of many machines, `kpcamon fleet site.csv --tags PATTERN` writes its own manifest.
# Paths are relative to this file. * and ? match within a name, and ** matches any depth of folders.

# For every asset: any key of train.yaml. All are optional.
settings:
  timezone: Europe/Berlin
  exclude: [2026-08-03..2026-08-16]     # the plant's shutdown

# The history of each asset that names no files of its own.
files: history/{asset}/*.csv

assets:
  - name: pump-1
  - name: pump-2
    exclude: [2026-03-02..2026-03-09]   # a bad bearing; it adds to the shared list

  # Any key of train.yaml overrides the shared one.
  - name: mill
    files: [history/mill.parquet, history/lab/**/mill-*.xlsx]
    period: 1 min
    off_when: motor_kw < 5
    false_alarm_budget: 0.02%

  # null goes back to the trainer's default.
  - name: chiller
    timezone: null

# For `kpcamon train history.csv -o model.onnx --config train.yaml`.
# Every key is optional, and an option on the command line wins. See docs/training.md.

# How far into the tail of held-out steps the limits are set. A larger share is more sensitive.
false_alarm_budget: 0.1%

# What you know about the machine.
# off_when: speed < 100 and power < 5
# settle: 2h
# shifts: {vib: 0.3}
# limits: [vib < 4.5, oil_pressure > 1.2]
# previous: last-year.onnx
# inputs: [ambient, demand]
# angles: [wind_direction]
# exclude: [2026-03-01..2026-03-04, 2026-04-10 06:00..2026-04-10 09:30]
# events: maintenance.csv
# asset: P-101
# phase: stage
# period: 10s
# hold: {oil_sample: 2d}

# How to read the files. See docs/history-files.md.
# time: Timestamp
# ignore: [operator, batch_number]
# timezone: Europe/Berlin
# date_order: day-first
# run: unit
# missing: [-9999]

# Remaining life, fault modes and vibration. See docs/diagnosis.md.
# target: life
# regressor: ridge
# label: fault
# mode_names: {mode 1: cavitation}
# waveforms: {bearing: {sample_rate: 20000, fault_frequencies: {outer race: 236.4}}}

# The trainer chooses the rest for itself. Pin one only to repeat or to study a result.
# seed: 1
# clean: false
# kernel: linear
# method: exact
# width: 0.3
# components: 3
# anchors: 128
# smoothing: 0.04
# alarm: {raise_after: 10, clear_after: 30, clear_below: 0.7}

# The one statement of the pipeline. `dvc repro` and the Prefect flow both read it.
# A stage depends on build/code/<stage>, a hash of its installed code, so an upgrade reruns what it touches.
stages:
  prepare:
    desc: Freeze and version the raw files, fingerprint the code, and pin the parent of a warm start.
    cmd: ctrflow stage prepare
    always_changed: true
    outs:
      - build/inputs.json: {cache: false}
      - build/code: {cache: false}
      - models/parent: {persist: true}
  validate:
    desc: Read the raw files, profile every row, and have Great Expectations judge.
    cmd: ctrflow stage validate
    deps: [build/inputs.json, build/code/validate]
    params: [data, features, validate, split]
    outs:
      - build/validated.json: {cache: false}
      - reports/validation.json: {cache: false}
  encode:
    desc: Split, fit the encoder on the training rows, and write integer arrays.
    cmd: ctrflow stage encode
    deps: [build/validated.json, build/inputs.json, build/code/encode, models/parent]
    params: [data, features, split, encode, past]
    outs:
      - build/encoded: {cache: false}
      - reports/encode.json: {cache: false}
  train:
    desc: Fit the model.
    cmd: ctrflow stage train
    deps: [build/encoded, build/code/train]
    params: [model, train, engine, ray.workers]
    outs:
      - build/weights
    metrics:
      - reports/train.json
    plots:
      - reports/history.json: {x: epoch, y: valid_logloss}
  evaluate:
    desc: Measure on the test rows.
    cmd: ctrflow stage evaluate
    deps: [build/encoded, build/weights, build/code/evaluate]
    params: [report, promote.slices]
    outs:
      - reports/evaluation.json: {cache: false}
      - reports/curves: {cache: false}
    metrics:
      - reports/metrics.json: {cache: false}
  gate:
    desc: Hold the figures to the thresholds.
    cmd: ctrflow stage gate
    deps: [reports/metrics.json, reports/evaluation.json, build/code/gate]
    params: [gate]
    outs:
      - reports/gate.json: {cache: false}
  export:
    desc: Write the bundle, and hold the file that ships to the same gate.
    cmd: ctrflow stage export
    deps: [build/encoded, build/validated.json, build/weights, reports/gate.json, build/code/export]
    params: [export, gate]
    outs:
      - models/candidate
      - reports/export.json: {cache: false}
  promote:
    desc: Compare with the champion, and record the decision in models/registry.json.
    cmd: ctrflow stage promote
    deps: [models/candidate]
    always_changed: true

plots:
  - ROC:
      x: false_positive_rate
      y: {reports/curves/roc.json: true_positive_rate}
  - Calibration:
      x: predicted
      y: {reports/curves/calibration.json: observed}

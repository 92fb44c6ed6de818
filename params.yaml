# Where the log is, and how to read it.
data:
  path: null                         # A file, folder, glob or table, or its URL. null uses the simulator.
  valid: null                        # Your own validation rows; give with `test`.
  test: null                         # Your own test rows; give with `valid`.
  label: click                       # The label column: 0/1, -1/1, true/false or yes/no.
  impressions: null                  # For rows of counts: the impressions. The label is then the clicks.
  positive: null                     # The label value, or values, that count as a click.
  threshold: null                    # A numeric label counts as a click from this value up.
  more_labels: {}                    # More columns to predict: {like: {}, sale: {given: click}}.
  time: time                         # The time column. With one, the split is by time.
  time_format: null                  # Its format, such as YYMMDDHH or %d/%m/%Y. null reads ISO and epoch.
  weight: null                       # A column of row weights, for the loss and the metrics.
  negatives_kept: 1.0                # The share of non-clicks that your logging kept.
  max_bad_rows: 0.0                  # The share of a file's rows that may be set aside as unreadable.
  clicks: null                       # A second log that gives the label: {path, key, time, within_hours}.
  side_tables: []                    # Tables of users or items, joined by key.
  columns: null                      # Column names, for files that have no header.
  separator: null                    # The separator to try first. null finds it.
  encoding: null                     # Text encoding, such as cp1252. null is UTF-8. A byte-order mark wins.
  quoted: true                       # false makes " an ordinary character.
  decimal_comma: null                # true: 1.234,5. false: 1234.5. null finds it in files with semicolons.
  missing: ["\\N", "\\\\N", "NULL", "null", "(null)", "[NULL]", "<null>", "<NA>", NaN, nan, "#N/A"] # What stands for a missing value, besides an empty cell.
  libsvm_fields: null                # The entries in every libsvm row, each of which is then a field.

# The simulated log, used while data.path is null.
simulator:
  rows: 200000                       # Rows in all.
  days: 8                            # Days, one file each.
  seed: 0                            # Seed of the rows; the planted effects stay the same.

# Each column's kind. Columns not listed are not read.
features:
  time: {kind: time}
  user: {kind: categorical}
  age_group: {kind: categorical}
  country: {kind: categorical}
  device: {kind: categorical}
  browser: {kind: categorical}
  site: {kind: categorical}
  position: {kind: categorical}
  ad: {kind: categorical}
  ad_category: {kind: categorical}
  price: {kind: numeric}
  latency_ms: {kind: numeric}
  true_probability: {kind: ignore}   # known only in a simulation

# The rates and histories among the features.
past:
  every_hours: 24.0                  # How often they are brought up to date.
  half_life_days: 365.0              # An event counts half as much in a rate after this long.
  recent_half_life_days: 3.0         # The same for the rate's recent figures.

# What the raw rows must satisfy.
validate:
  min_rows: 100                      # Fewest rows, over all files.
  min_click_rate: 1e-05              # Lowest click rate, over all files.
  max_click_rate: 0.999              # Highest click rate, over all files.
  max_missing: {}                    # Column to the highest share of missing values in a file.
  ranges: {}                         # Numeric column to [lowest, highest].
  allow_leaks: []                    # Columns that may all but give the label away.
  allow_copies: false                # Accept held-out rows that look like copies of training rows.
  stop_on_broken_feed: true          # Stop when a new file is far from the champion's training data.
  expectations: []                   # Your own Great Expectations: `type`, then its arguments.

# Which rows train, validate and test.
split:
  method: auto                       # auto: your own files, else by time, else random.
  valid: 0.1                         # Share of the rows for validation.
  test: 0.1                          # Share of the rows for the test.
  seed: 0                            # Seed of the random split, and of encode.keep_negatives.
  key: null                          # The column, or columns, whose rows a random split keeps together. null uses a row's content.
  test_days: null                    # Test on this many last days, in place of a share.
  train_days: null                   # Use only this many days before the test days.
  label_delay_hours: 0.0             # Leave out the newest hours, whose labels have not settled.

# Vocabularies, buckets and sampling.
encode:
  min_count: auto                    # Rarer values share the "unknown" vector.
  max_vocabulary: 5000000            # Most values kept for one column; the commonest stay.
  numeric_buckets: auto              # Most buckets for one number.
  keep_negatives: 1.0                # Train on this share of the non-clicks; the export corrects for it.
  sample_negatives: null             # For a log of clicks alone: {item: [its id, its columns]}.
  warm_start: false                  # Go on from the champion, on the rows newer than its own.

# The network.
model:
  name: deepfm                       # A built-in model, or module:Class from the project's src/.
  embedding_dim: 10                  # Length k of each vector.
  hidden: [256, 128]                 # Width of each MLP layer.
  activation: relu                   # Activation of the MLP.
  dropout: auto                      # Share of the MLP's units dropped in training.
  batch_norm: auto                   # Batch norm after each MLP layer.
  towers: auto                       # A small MLP for data.more_labels. auto: unless there are rates.
  options: {}                        # Settings that only this model has.

# auto follows the data; reports/train.json shows what was chosen.
train:
  batch_size: auto                   # Rows in a step.
  max_epochs: auto                   # Most passes over the training rows.
  patience: auto                     # Stop after this many epochs with no better validation logloss.
  learning_rate: auto                # Adam's rate, for all but the table.
  table_learning_rate: auto          # Size of a table row's step.
  table_decay: auto                  # Every row shrinks by exp(-table_decay) an epoch.
  cooldown: auto                     # The last share of max_epochs, in which the rates fall to zero.
  averaging: auto                    # About how much of the run so far the kept weights average.
  search_trials: auto                # Most trials that choose the auto settings; 1 uses the rules alone.
  distill: true                      # Distil the search's good trials into one network, and ship that.
  refit: auto                        # The model that ships also learns the held-out rows. auto: if split by time.
  calibrate: true                    # Rescale the logit where the validation rows show a need.
  seed: 0                            # Seed of the weights, the shuffle and dropout.
  device: auto                       # auto uses CUDA where there is one.
  precision: auto                    # auto uses bfloat16 where it is native.
  checkpoint_seconds: 60.0           # Least time between checkpoints.

# What a model must reach on the test rows.
gate:
  min_auc: 0.52                      # Lowest test AUC.
  max_logloss: null                  # Highest test logloss.
  max_normalized_entropy: 0.999      # Highest logloss, as a share of the average click rate's.
  max_calibration_error: 0.25        # How far predicted over observed clicks may be from 1, beyond noise.
  min_user_auc: null                 # Lowest per-user AUC. It needs `report.user`.
  min_ndcg: 0.0                      # With sampled negatives: the lowest test NDCG.
  min_ndcg_over_popularity: 1.0      # The same, as a multiple of that of ranking by popularity.
  significant: true                  # The AUC must beat 0.5, or the NDCG popularity's, by three standard errors.
  more_labels: {}                    # Own thresholds for data.more_labels: {like: {min_auc: 0.7}}.

# The ONNX file.
export:
  precision: auto                    # auto ships int8 linear layers if they score the same.

# When a challenger replaces the champion.
promote:
  auc_margin: 0.002                  # A challenger must be surely no more than this worse in AUC.
  logloss_margin: 0.005              # The same for logloss, as a share of the champion's.
  ndcg_margin: 0.05                  # With sampled negatives, in their place: the same for NDCG, as a share.
  calibration_margin: 0.05           # How much further from 1 its predicted over observed may be.
  slices: []                         # Columns in whose common values it must not be clearly worse.
  slice_margin: 0.01                 # Clearly worse: by this share of the slice's logloss.
  wait_for_approval: false           # A challenger that wins goes live only by `ctrflow promote`.
  max_held_days: 7                   # The run fails once the challengers of this many days were all held.
  max_decay: 0.2                     # The flow fails when, on a new day, the champion has lost this share of its test AUC above 0.5.
  keep: 5                            # Versions that pruning keeps.

# reports/index.html.
report:
  user: user                         # The column for per-user AUC.

# Unattended runs.
schedule:
  quiet_seconds: 30.0                # A file is ready when unchanged this long, or beside its marker.
  inbox: inbox                       # Folder, or URL, of files to score.
  outbox: scores                     # Folder, or URL, for their scores.
  keep: []                           # Columns to copy beside those scores.

# One machine, or a Ray cluster.
engine: local

# Used when engine is ray.
ray:
  address: null                      # The cluster to join. null starts one on loopback.
  workers: 2                         # Training workers.

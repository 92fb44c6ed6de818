# For teams with a work pool: set the pool's name and this project's folder, then `prefect deploy --all`.
# The worker needs ctrflow[pipeline], and the folder must persist, since it holds the data and the run's state.
name: ctrflow

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $CTRFLOW_PROJECT }}"

deployments:
  - name: retrain
    entrypoint: flows/retrain.py:retrain
    parameters: {unattended: true}
    schedules: [{cron: "0 4 * * *"}]
    work_pool: &pool
      name: default
      job_variables:
        env: {DO_NOT_TRACK: "1", PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"}
  - name: score-inbox
    entrypoint: flows/score_inbox.py:score_inbox
    schedules: [{interval: 600}]
    work_pool: *pool

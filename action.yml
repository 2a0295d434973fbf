name: tvmdoctor
description: Check that Apache TVM can build, measure and tune here, or explain a failed job's log.
inputs:
  command:
    description: check, explain or reproduce.
    default: check
  python:
    description: The interpreter that has TVM.
    default: python3
  paths:
    description: Logs, scripts or record files, one on each line.
    default: ""
  targets:
    description: TVM targets, one on each line.
    default: ""
  needs:
    description: Features that must work, one on each line.
    default: ""
  fail-on:
    description: error, warning or never. By default the project's configuration decides.
    default: ""
  format:
    description: The output format.
    default: github
  output:
    description: A file for the output, instead of the job's log.
    default: ""
  tool-python:
    description: A Python 3.10 or newer for tvmdoctor itself. By default one from PATH.
    default: ""
runs:
  using: composite
  steps:
    - shell: bash
      # Inputs travel as variables, so none of them can become shell code.
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_TARGETS: ${{ inputs.targets }}
        INPUT_NEEDS: ${{ inputs.needs }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_FORMAT: ${{ inputs.format }}
        INPUT_OUTPUT: ${{ inputs.output }}
        INPUT_TOOL_PYTHON: ${{ inputs.tool-python }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action"

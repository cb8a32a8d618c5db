# Keep this file in a separate, protected project, and name it as the CI/CD configuration file:
# a merge request runs its own copy of a file in its own repository. Turn on "Pipelines must
# succeed", and leave "Skipped pipelines are considered successful" off.
#
# Variables: WORLDLINE_SOURCE (what pip installs: a git URL pinned to a commit) and
# WORLDLINE_SCENARIO (the scenario's folder). File variable: WORLDLINE_KEY (the private PEM),
# scoped to the environment "worldline-seal". Commit policy.toml and public.pem on the protected
# branch. The runner must allow user namespaces, for bubblewrap.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
stages: [recompute, seal, gate]
default:
  image: python:3.12
  before_script:
    - (cd / && pip install "$WORLDLINE_SOURCE")
variables:
  GIT_DEPTH: "0"
  GIT_CHECKOUT: "false"
recompute:
  stage: recompute
  timeout: 30 minutes
  script:
    - apt-get update && apt-get install -y bubblewrap
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - worldline attest "$WORLDLINE_SCENARIO" --base FETCH_HEAD --commit "$CI_COMMIT_SHA" --isolation bubblewrap --claim claim.json
  artifacts:
    paths: [claim.json]
seal:
  stage: seal
  environment:
    name: worldline-seal
    action: prepare
  variables:
    GIT_STRATEGY: empty
  script:
    - worldline seal claim.json --key "$WORLDLINE_KEY" --bundle bundle.wlb
  artifacts:
    paths: [bundle.wlb]
gate:
  stage: gate
  # It runs even when an earlier job failed or was skipped, and fails with no bundle.
  when: always
  script:
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - git show FETCH_HEAD:policy.toml > trusted.toml
    - git show FETCH_HEAD:public.pem > trusted.pem
    - worldline authorize bundle.wlb --key trusted.pem --policy trusted.toml --base FETCH_HEAD --commit "$CI_COMMIT_SHA"

# Keep this file in a separate, protected project, and name it as the CI/CD configuration file:
# a merge request runs its own copy of a file in its own repository. Turn on "Pipelines must
# succeed", and leave "Skipped pipelines are considered successful" off.
#
# Variable: WORLDLINE_SOURCE (what pip installs: a git URL pinned to a commit). File variable:
# WORLDLINE_KEY (the private PEM), scoped to the environment "worldline-seal". Do not mark either as
# protected: GitLab withholds those from merge requests. The scope keeps the key from the other jobs.
# On the protected branch, commit policy.toml and public.pem; requirements.txt, if the scenarios need
# packages; and evidence.wlb, if there are revocations to keep. For bubblewrap, the runner must allow
# user namespaces. Set isolation = ["bubblewrap"] in the policy to insist on it.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
stages: [recompute, seal, gate]
default:
  image: python:3.12
  before_script:
    - (cd / && pip install "$WORLDLINE_SOURCE")
    # Only the base is checked out. The candidate stays as git objects.
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - git checkout --force --detach FETCH_HEAD
variables:
  GIT_DEPTH: "0"
  GIT_CHECKOUT: "false"
recompute:
  stage: recompute
  timeout: 60 minutes
  script:
    - apt-get update && apt-get install -y bubblewrap
    - if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
    - worldline gate --policy policy.toml --base HEAD --commit "$CI_COMMIT_SHA" --claims claims
  artifacts:
    paths: [claims]
seal:
  stage: seal
  environment:
    name: worldline-seal
    action: prepare
  script:
    - if [ -f evidence.wlb ]; then cp evidence.wlb bundle.wlb; fi
    - worldline seal claims/*.json --key "$WORLDLINE_KEY" --bundle bundle.wlb
  artifacts:
    paths: [bundle.wlb]
gate:
  stage: gate
  # It runs even when an earlier job failed or was skipped, and fails with no bundle.
  when: always
  script:
    - status=0
    - worldline authorize bundle.wlb --key public.pem --policy policy.toml --base HEAD --commit "$CI_COMMIT_SHA" > verdict.txt || status=$?
    - cat verdict.txt
    - exit "$status"
  artifacts:
    when: always
    expose_as: Worldline verdict
    paths: [verdict.txt]

# Save as .github/workflows/worldline.yml, and make the job "gate" a required check.
#
# Variables: WORLDLINE_SOURCE (what pip installs: a git URL pinned to a commit) and
# WORLDLINE_SCENARIO (the scenario's folder). Secret: WORLDLINE_KEY (the private PEM), in the
# environment "worldline-seal" only. Commit policy.toml and public.pem on the protected branch.
#
# pull_request_target runs this file as it stands on the base, so a repair cannot edit it. The
# candidate is fetched as git objects and never checked out.
name: worldline
on: pull_request_target
permissions:
  contents: read
env:
  BASE: ${{ github.event.pull_request.base.sha }}
  COMMIT: ${{ github.event.pull_request.head.sha }}
  WORLDLINE_SOURCE: ${{ vars.WORLDLINE_SOURCE }}
  WORLDLINE_SCENARIO: ${{ vars.WORLDLINE_SCENARIO }}
jobs:
  recompute:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          sparse-checkout: /nothing
          sparse-checkout-cone-mode: false
          persist-credentials: false
      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          pipx install "$WORLDLINE_SOURCE"
      - run: worldline attest "$WORLDLINE_SCENARIO" --base "$BASE" --commit "$COMMIT" --isolation bubblewrap --claim claim.json
      - uses: actions/upload-artifact@v4
        with:
          name: claim
          path: claim.json
  seal:
    needs: recompute
    runs-on: ubuntu-24.04
    environment: worldline-seal
    steps:
      - name: Install
        run: pipx install "$WORLDLINE_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          name: claim
      - env:
          WORLDLINE_KEY: ${{ secrets.WORLDLINE_KEY }}
        run: printenv WORLDLINE_KEY | worldline seal claim.json --key /dev/stdin --bundle bundle.wlb
      - uses: actions/upload-artifact@v4
        with:
          name: bundle
          path: bundle.wlb
  gate:
    needs: seal
    # GitHub counts a skipped job as a pass. This one always runs, and fails with no bundle.
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          sparse-checkout: /nothing
          sparse-checkout-cone-mode: false
          persist-credentials: false
      - name: Install
        run: pipx install "$WORLDLINE_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          name: bundle
      - run: |
          git show "$BASE:policy.toml" > trusted.toml
          git show "$BASE:public.pem" > trusted.pem
          worldline authorize bundle.wlb --key trusted.pem --policy trusted.toml --base "$BASE" --commit "$COMMIT"

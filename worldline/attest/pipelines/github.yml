# Save as .github/workflows/worldline.yml, and make the job "gate" a required check.
#
# Variable: WORLDLINE_SOURCE (what pip installs: a git URL pinned to a commit). Secret: WORLDLINE_KEY
# (the private PEM), in the environment "worldline-seal" only. On the protected branch, commit
# policy.toml and public.pem; requirements.txt, if the scenarios need packages; and evidence.wlb, if
# there are revocations to keep.
#
# pull_request_target runs this file as it stands on the base, with its secrets, also for a fork. Only
# the base is checked out. The candidate is fetched as git objects.
name: worldline
on: pull_request_target
permissions:
  contents: read
env:
  BASE: ${{ github.event.pull_request.base.sha }}
  COMMIT: ${{ github.event.pull_request.head.sha }}
  NUMBER: ${{ github.event.pull_request.number }}
  WORLDLINE_SOURCE: ${{ vars.WORLDLINE_SOURCE }}
jobs:
  recompute:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          fetch-depth: 0
          persist-credentials: false
      - name: Fetch the candidate
        env:
          TOKEN: ${{ github.token }}
        run: |
          login=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
          git -c http.extraheader="Authorization: basic $login" fetch origin "refs/pull/$NUMBER/head"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          pip install "$WORLDLINE_SOURCE"
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
      - run: worldline gate --policy policy.toml --base "$BASE" --commit "$COMMIT" --claims claims
      - uses: actions/upload-artifact@v4
        with:
          name: claims
          path: claims
  seal:
    needs: recompute
    runs-on: ubuntu-24.04
    environment: worldline-seal
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - name: Install
        run: pipx install "$WORLDLINE_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          name: claims
          path: claims
      - env:
          WORLDLINE_KEY: ${{ secrets.WORLDLINE_KEY }}
        run: |
          if [ -f evidence.wlb ]; then cp evidence.wlb bundle.wlb; fi
          printenv WORLDLINE_KEY | worldline seal claims/*.json --key /dev/stdin --bundle bundle.wlb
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
          ref: ${{ github.event.pull_request.base.sha }}
          fetch-depth: 0
          persist-credentials: false
      - name: Fetch the candidate
        env:
          TOKEN: ${{ github.token }}
        run: |
          login=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
          git -c http.extraheader="Authorization: basic $login" fetch origin "refs/pull/$NUMBER/head"
      - name: Install
        run: pipx install "$WORLDLINE_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          name: bundle
      # Indented text is a block of code in the summary, so nothing in it is read as Markdown.
      - run: |
          status=0
          worldline authorize bundle.wlb --key public.pem --policy policy.toml --base "$BASE" --commit "$COMMIT" > verdict.txt || status=$?
          cat verdict.txt
          sed 's/^/    /' verdict.txt >> "$GITHUB_STEP_SUMMARY"
          exit "$status"

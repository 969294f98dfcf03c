# For a repository that holds skills. Its runner needs skillrein installed.
name: skills
on: [push, pull_request]
permissions:
  contents: read
  security-events: write
jobs:
  vet:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Check that every skill is approved and unchanged
        env:
          # From a variable, so that a pull request cannot bring its own approver.
          APPROVER: ${{ vars.SKILL_APPROVER_KEY }}
        run: |
          export SKILLREIN_HOME="$RUNNER_TEMP/skillrein"
          echo "$APPROVER" > "$RUNNER_TEMP/approver.pub"
          skillrein trust add "$RUNNER_TEMP/approver.pub" --level declared
          skillrein verify
      - name: Scan them
        if: ${{ !cancelled() }}
        run: skillrein scan . --format sarif > "$RUNNER_TEMP/skills.sarif"
      - uses: github/codeql-action/upload-sarif@v3
        if: ${{ !cancelled() }}
        with:
          sarif_file: ${{ runner.temp }}/skills.sarif

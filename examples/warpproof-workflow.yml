# Copy to .github/workflows/. It runs a GPU test suite on a plain runner, and shows faults in the code.
name: warpproof
on: [push, pull_request]
permissions:
  contents: read
  security-events: write
jobs:
  kernels:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # WARPPROOF_SOURCE is a variable of your repository: where pip finds warpproof, as git+URL.
      - run: pip install "warpproof[triton] @ $SOURCE" pytest pytest-xdist .
        env:
          SOURCE: ${{ vars.WARPPROOF_SOURCE }}
      - run: pytest --warpproof -n auto --warpproof-sarif warpproof.sarif
      - if: ${{ !cancelled() && hashFiles('warpproof.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: warpproof.sarif
          category: warpproof

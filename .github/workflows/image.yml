name: Image

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  demo:
    name: Run the demo in Docker and in Apptainer
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: docker build --tag statecast .
      - name: The CPU image contains no CUDA libraries
        run: |
          docker run --rm --entrypoint find statecast /opt/statecast \
            -name 'libcu*.so*' -o -name 'libtorch_cuda*' > cuda-libraries.txt
          test ! -s cuda-libraries.txt
      - name: Docker, with a nameless user, a read-only root and no network
        run: |
          mkdir -m 777 study out-docker
          run=(docker run --rm --user 54321:54321 --read-only --network none)
          "${run[@]}" -v "$PWD/study:/data" --entrypoint statecast-simulate statecast \
            /data/bids --subjects 16
          run+=(-v "$PWD/study/bids:/data:ro" -v "$PWD/out-docker:/out" statecast /data /out)
          "${run[@]}" participant --atlas schaefer100
          "${run[@]}" group --training-steps 300
      - name: Install Apptainer
        run: |
          sudo add-apt-repository --yes ppa:apptainer/ppa
          sudo apt-get install --yes apptainer-suid
      - name: Apptainer, with a broken numpy on the host's path
        run: |
          apptainer build statecast.sif docker-daemon://statecast:latest
          mkdir out-apptainer host
          echo 'raise SystemExit("The host leaked in")' > host/numpy.py
          run=(apptainer run --env "PYTHONPATH=$PWD/host" -B "$PWD/host")
          run+=(-B "$PWD/study/bids:/data:ro" -B "$PWD/out-apptainer:/out" statecast.sif /data /out)
          "${run[@]}" participant --atlas schaefer100
          "${run[@]}" group --training-steps 300
      - name: Both give the same scores
        run: |
          cmp out-{docker,apptainer}/group/states_metrics.tsv
          cmp out-{docker,apptainer}/group/activation_metrics.tsv

  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: demo
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - { torch: cpu, suffix: "" }
          - { torch: cuda, suffix: "-cuda" }
    env:
      TORCH: ${{ matrix.torch }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v7
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - name: Build, check the version against the tag, and push
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}" version="${GITHUB_REF_NAME#v}"
          docker build --tag "$image:$version$SUFFIX" --tag "$image:latest$SUFFIX" \
            --build-arg TORCH --build-arg "VERSION=$version" --build-arg "REVISION=$GITHUB_SHA" \
            --build-arg "SOURCE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          test "$(docker run --rm "$image:$version$SUFFIX" --version)" = "statecast $version"
          docker push --all-tags "$image"

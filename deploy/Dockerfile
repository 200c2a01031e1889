# From the repository's root: docker build -f deploy/Dockerfile -t tausweep .
FROM python:3.11-slim

# KubeRay's probes call wget.
RUN apt-get update \
 && apt-get install -y --no-install-recommends wget \
 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[cluster,tau2,checkout]"

# A head asks the cloud's metadata addresses where it is, unless its home has this file.
RUN useradd --create-home --uid 1000 tausweep \
 && echo '{}' > /home/tausweep/ray_bootstrap_config.yaml \
 && install -d -o tausweep /runs
COPY jobs /home/tausweep/jobs
USER 1000
WORKDIR /home/tausweep

# Ray then refuses to start without a token, and any caller that lacks it.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
CMD ["tausweep", "--help"]

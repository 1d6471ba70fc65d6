"""Reports as text, as a page, as SARIF, and as files of inputs."""

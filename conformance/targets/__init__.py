"""What cases run on: adapters' manifests, their environments and worker processes, and this machine."""

"""What training, scanning and auditing find. Renderers read these and nothing else."""

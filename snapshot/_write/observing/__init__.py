"""What a save's code touches as it runs: files, environment variables and libraries."""

"""The `snapshot` command. It uses only the public interface of the `snapshot` package."""

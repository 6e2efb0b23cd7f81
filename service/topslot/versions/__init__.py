"""Model versions on disk: what one holds, and the folder that holds them all."""

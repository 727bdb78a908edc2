"""What every layer uses: frames and batches, units, settings, errors, and the compiler."""

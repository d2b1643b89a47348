"""Planning a switchback's length, window, burn-in and balance."""

"""armwise policy"""

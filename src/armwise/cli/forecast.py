"""armwise forecast"""

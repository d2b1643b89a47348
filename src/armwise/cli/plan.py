"""armwise plan"""

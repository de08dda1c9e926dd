"""dnntool"""

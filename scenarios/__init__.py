"""The bundled scenarios, which are installed as ``flowsim.scenarios``."""

"""The built-in adapters, one module or subpackage for each library.

The registry imports everything directly inside this package, even to open one of our own model
files. So no module here, and no `__init__` of a subpackage, may import its library or scikit-learn
at the top. Import those inside the methods that need them.

Priorities decide which adapter gets a model that several match:

====  =============================================================
10    PyTorch modules, even those that have a `predict` method
20    Unswayed's `Detector`
30    LightGBM
40    XGBoost
45    CatBoost
50    ONNX
100   the default, for users' adapters
900   scikit-learn, and any other object that has a `predict` method
1000  any other callable
====  =============================================================
"""

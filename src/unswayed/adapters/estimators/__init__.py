"""Code that is shared by the adapters of libraries that follow scikit-learn's conventions.

Such models, called estimators, can be nested. An estimator may sit inside wrappers that only pass
its verdicts on, such as a parameter search (`wrappers`). It may also hold components from other
libraries, as a Pipeline that ends in LightGBM does (`components`). Whatever depends on a
component's library is asked of that library's adapter (`base`).
"""

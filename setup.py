from pathlib import Path

from setuptools import find_packages, setup

PLUGINS = ["azure", "notify", "pgp", "s3", "sftp", "tables"]

setup(
    name="stampsync",
    version="0.1.0",
    description="Empty a landing folder into a dated archive without ever losing a file",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["stampsync", "stampsync.*"]) + find_packages("plugins"),
    package_dir={f"stampsync_{name}": f"plugins/stampsync_{name}" for name in [*PLUGINS, "airflow"]},
    package_data={"": ["py.typed", "*.toml", "*.sql", "*.css", "*.js", "*.html"]},
    install_requires=[
        "blake3>=1.0",
        "click>=8.2",
        "holidays>=0.60",
        "isal>=1.7",
        "jinja2>=3.1",
        "msgspec>=0.19",
        "pluggy>=1.6",
        "prometheus-client>=0.20",
        "structlog>=25.1",
        "tqdm>=4.66",
        "tzdata",
        "watchdog>=7.1,<8",
        "xxhash>=3.5",
    ],
    extras_require={
        "airflow": ["apache-airflow>=3.4,<4"],
        "azure": ["azure-identity>=1.19", "azure-storage-blob>=12.24", "certifi", "pycurl>=7.45.6"],
        "notify": ["apprise>=2.2"],
        "pgp": ["python-gnupg>=0.5.4"],
        "postgres": ["stampsync[tables]", "psycopg[binary]>=3.2"],
        "s3": ["boto3>=1.36", "certifi", "pycurl>=7.45.6"],
        "sftp": ["asyncssh>=2.26", "fastcrc>=0.5"],
        "tables": ["chardet>=7.8", "numpy>=2", "pyarrow>=20", "python-calamine>=0.12", "sqlalchemy>=2.0"],
        "testing": ["pytest>=8"],
    },
    entry_points={
        "console_scripts": ["stampsync = stampsync.cli:main"],
        "stampsync": [f"{name} = stampsync_{name}" for name in PLUGINS],
    },
)

"""From a URL and a feed's options to a store."""

import os
import re

from stampsync.plugin import BucketStore, ConfigError, Settings, parse_timeout
from stampsync_s3.bucket import S3Bucket, Terms
from stampsync_s3.client import Client
from stampsync_s3.options import Options


def open_store(url: str, settings: Settings) -> BucketStore:
    options = settings.read(Options)
    name, _, root = url.partition("://")[2].rstrip("/").partition("/")
    if not re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII):
        raise ConfigError("an S3 URL has the form s3://bucket/path; credentials go in the feed's options")
    if bool(options.access_key_id) != bool(options.secret_access_key):
        raise ConfigError("access_key_id and secret_access_key must be given together")
    timeout = parse_timeout(options.timeout)
    encryption = options.server_side_encryption or ("aws:kms" if options.kms_key_id else None)
    if options.kms_key_id and not (encryption or "").startswith("aws:kms"):
        raise ConfigError('kms_key_id: it needs server_side_encryption = "aws:kms", which is then the default')
    terms = Terms(encryption, options.kms_key_id, options.requester_pays, options.trust_server)
    options.ca_bundle = options.ca_bundle and str(settings.folder / options.ca_bundle)
    options.region = options.region or os.environ.get("AWS_REGION")  # botocore itself reads only AWS_DEFAULT_REGION.
    bucket = S3Bucket(name, terms, Client(name, options, timeout))
    store = BucketStore(f"s3://{name}/{root}".rstrip("/"), bucket, root, options.trust_server)
    store.canonical = f"s3://{options.server}/{name}/{store.prefix}"
    return store

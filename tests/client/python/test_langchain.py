"""ClserveVectorStore under LangChain's own tests, and what those leave out."""

import asyncio
import datetime
import itertools
import operator
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import clserve
from clserve.langchain import ClserveVectorStore

RANDOM = DeterministicFakeEmbedding(size=6)


class Coordinates(Embeddings):
    """The text "3 4" is that point."""

    def embed_query(self, text):
        return [float(word) for word in text.split()]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


@pytest.fixture
def name(client):
    name = f"langchain.{uuid.uuid4()}"
    yield name
    for made in client.list_indexes(name):
        client.delete_index(made)


@pytest.fixture
def store(client, name):
    return ClserveVectorStore(RANDOM, name, client=client)


class TestStandard(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, client, name):
        return ClserveVectorStore(self.get_embeddings(), name, client=client)


def matching(store, condition):
    return "".join(sorted(found.id for found in store.similarity_search("", 99, filter=condition)))


METADATA = {
    "a": {"page": 1, "by": {"name": "Ada", "born": 1815}, "tags": ["x", "y"]},
    "b": {"page": 1.5, "by": [{"name": "Ada"}, {"name": "Bo"}], "tags": [], "note": None},
    "c": {"page": "1", "by": "Ada", "tags": "x", "text": "mine", "$ref": {}},
    "d": {"page": [2, [7], "iv"], "note": True},
    "e": {"page": True},
    "f": {},
}


def test_any_metadata_comes_back_through_another_client(store, server):
    for key, metadata in METADATA.items():
        store.add_texts([f"text {key} \N{SNOWMAN}"], [metadata], ids=[key])
    other = ClserveVectorStore(RANDOM, store.name, client=clserve.AsyncClient(server.address))
    found = other.get_by_ids([*METADATA, "absent", "a"])
    assert [document.page_content for document in found] == [f"text {key} ☃" for key in METADATA]
    # Unlike ==, this tells 1 from True.
    assert repr({document.id: document.metadata for document in found}) == repr(METADATA)


def test_integers_and_uuids_serve_as_ids_in_every_call(store):
    ids = [0, uuid.uuid4()]
    assert store.add_texts(["a", "b"], ids=ids) == ["0", str(ids[1])]
    assert [document.page_content for document in store.get_by_ids(ids)] == ["a", "b"]
    with pytest.raises(clserve.ConversionError, match="ids has nan"):
        store.add_texts(["c"], ids=[np.nan])
    store.delete(ids, filter={})
    assert store.similarity_search("a") == []


def test_the_columns_of_a_frame_serve_as_lists(store):
    frame = pd.DataFrame({"text": ["a", "b"], "metadata": [{"n": 1}, {}], "id": ["x", "y"]})
    store.add_texts(frame["text"], frame["metadata"], ids=frame["id"])
    assert store.get_by_ids(frame["id"][:1]) == [Document("a", id="x", metadata={"n": 1})]


def test_documents_with_empty_ids_do_not_replace_each_other(store):
    store.add_documents([Document("a", id=""), Document("b", id=""), Document("c", id="c")])
    assert sorted(found.page_content for found in store.similarity_search("")) == ["a", "b", "c"]


def test_filters_have_mongodbs_meaning(store):
    store.add_texts(list(METADATA), list(METADATA.values()), ids=list(METADATA))
    cases = [
        ({}, "abcdef"),
        ({"page": 1.0}, "a"),
        ({"page": "1"}, "c"),
        ({"page": True}, "e"),
        ({"page": np.int64(7)}, "d"),
        ({"page": {"$gt": 1, "$lt": float("inf")}}, "bd"),
        ({"page": {"$ne": 1}}, "bcdef"),
        ({"page": {"$not": {"$gte": 1.5}}}, "acef"),
        ({"page": {"$in": [1, "iv", None]}}, "adf"),
        ({"page": {"$nin": [1, "iv", None]}}, "bce"),
        ({"page": {"$in": []}}, ""),
        ({"by.name": "Ada"}, "ab"),
        ({"by.name": "Ada", "by.born": {"$lt": 1900}}, "a"),
        ({"by": {"$exists": True}}, "abc"),
        ({"tags": "x"}, "ac"),
        ({"tags": {"$exists": False}}, "def"),
        ({"note": None}, "abcef"),
        ({"text": "mine"}, "c"),
        ({"unknown": 1}, ""),
        ({"$or": [{"page": 1}, {"$not": {"page": {"$exists": True}}}]}, "af"),
        ({"$nor": [{"tags": "y"}, {"page": True}]}, "bcdf"),
        ('{"by": "Ada"}', "c"),
    ]
    assert [(condition, matching(store, condition)) for condition, _ in cases] == cases


def test_numbers_compare_by_exact_value(store):
    numbers = [-np.inf, -(2**63) - 1, -(2.0**63), -2.5, -2, -0.0, 0, 5e-324, 2.0**53, 2**53 + 1]
    numbers += [2**64 - 1025, 2**64 - 1024, 2.0**64, 1e300]
    keys = "abcdefghijklmn"
    store.add_texts(list(keys), [{"n": number} for number in numbers], ids=list(keys))
    for bound, name in itertools.product(numbers, ["eq", "lt"]):
        expected = [getattr(operator, name)(number, bound) for number in numbers]
        found = matching(store, {"n": {f"${name}": bound}})
        assert found == "".join(itertools.compress(keys, expected))


@pytest.mark.parametrize(
    "condition",
    [
        {"by": {"name": "Ada"}},
        {"tags": ["x", "y"]},
        {"page": {"$regex": "x"}},
        {"page": {"$gt": None}},
        {"page": {"$in": "12"}},
        {"page": {"$exists": "no"}},
        {"$where": "x"},
        {"$or": {"page": 1}},
        lambda document: True,
    ],
)
def test_a_filter_with_no_clear_meaning_is_refused(store, condition):
    with pytest.raises(clserve.ConversionError):
        store.similarity_search("a", filter=condition)


def test_bad_input_changes_nothing(store):
    store.add_texts(["a"], [{"n": np.float32(0.5), "v": np.arange(2)}], ids=["a"])
    with pytest.raises(clserve.ConversionError, match="JSON cannot hold"):
        store.add_texts(["b", "c"], [{}, {"day": datetime.date(2024, 1, 1)}])
    for texts, metadatas in ("text", None), (["b", None], None), (["b"], ["metadata"]):
        with pytest.raises(clserve.ConversionError):
            store.add_texts(texts, metadatas)
    with pytest.raises(ValueError, match="2 texts, and 1 ids"):
        store.add_texts(["b", "c"], ids=["a"])
    with pytest.raises(TypeError, match="filters"):
        store.similarity_search("a", filters={"n": 1})
    for everything in {}, {"filter": {}}, {"filter": {"$and": [{}]}}:
        with pytest.raises(ValueError, match=r"either ids|every row"):
            store.delete(**everything)
    store.delete([])
    assert store.similarity_search("a") == [Document("a", id="a", metadata={"n": 0.5, "v": [0, 1]})]


def test_the_documented_limits_on_keys(store):
    widest = {f"{number:0121}": "x" for number in range(253)}
    store.add_texts(["a"], [widest], ids=["a"])
    assert matching(store, {next(iter(widest)): "x"}) == "a"
    with pytest.raises(clserve.Error, match="256"):
        store.add_texts(["b"], [{"another": 0}])


def test_deleting_by_filter(store):
    store.add_texts(list("abc"), [{"from": "x"}, {"from": "y"}, {}], ids=list("abc"))
    asyncio.run(store.adelete(filter={"from": "x"}))
    assert matching(store, None) == "bc"


def test_reads_make_no_index(store):
    assert store.similarity_search_with_relevance_scores("a") == []
    assert store.max_marginal_relevance_search("a") == []
    assert store.add_documents([]) == []
    assert store.delete(filter={"a": 1})
    assert store.client.list_indexes(store.name) == []


def test_first_writers_that_race_all_land(store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda key: store.add_texts(["x", "y"], ids=[key, key]), "abcdefgh"))
    assert matching(store, None) == "abcdefgh"


def test_an_index_of_other_rows_is_not_taken_for_documents(store):
    store.client.create_index(np.ones((1, 6), np.float32), store.name, ids=["a"])
    with pytest.raises(ValueError, match="no ClserveVectorStore wrote"):
        store.similarity_search("a")


@pytest.mark.parametrize(
    ("metric", "relevances"),
    [
        ("cosine", [1, 0.6, 0]),
        ("inner_product", [1, 0.6, 0]),
        ("euclidean", [1, 1 / (1 + 0.8**0.5), 1 / 3]),
    ],
)
def test_relevance_goes_by_the_metric_of_the_index(client, name, metric, relevances):
    texts, options = ["1 0", "0.6 0.8", "-1 0"], clserve.IndexOptions(metric)
    ClserveVectorStore.from_texts(texts, Coordinates(), name=name, client=client, options=options)
    store = ClserveVectorStore(Coordinates(), name, client=client)
    scored = store.similarity_search_with_relevance_scores("1 0")
    assert [score for _, score in scored] == pytest.approx(relevances, abs=1e-6)
    assert asyncio.run(store.asimilarity_search_with_relevance_scores("1 0")) == scored
    good = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.5}
    )
    assert [document.page_content for document in good.invoke("1 0")] == texts[:2]


def test_mmr_picks_what_langchains_own_store_picks(client, name):
    documents = [Document(str(n), id=str(n), metadata={"odd": n % 2}) for n in range(60)]
    ours = asyncio.run(
        ClserveVectorStore.afrom_documents(documents, RANDOM, name=name, client=client)
    )
    theirs = InMemoryVectorStore.from_documents(documents[1::2], RANDOM)
    settings = {"k": 5, "fetch_k": 15, "lambda_mult": 0.3}
    expected = theirs.max_marginal_relevance_search("query", **settings)
    assert expected != theirs.similarity_search("query", 5)
    retriever = ours.as_retriever(
        search_type="mmr", search_kwargs=settings | {"filter": {"odd": 1}}
    )
    assert retriever.invoke("query") == asyncio.run(retriever.ainvoke("query")) == expected


def test_langchains_indexing_keeps_it_current(store):
    records = InMemoryRecordManager("test")
    for texts in "abc", "bd":
        index(
            [Document(text) for text in texts], records, store, cleanup="full", key_encoder="sha256"
        )
    assert sorted(found.page_content for found in store.similarity_search("a", 9)) == ["b", "d"]

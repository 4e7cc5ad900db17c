"""LangChain's vector store, on a named index. It needs the extra `clserve[langchain]`."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from ._async_client import AsyncClient
from ._client import Client
from ._errors import AlreadyExistsError, ConversionError, NotFoundError
from ._metadata import METADATA, attributes_of, where_of
from ._options import IndexOptions
from ._results import Rows
from ._where import Where

__all__ = ["ClserveVectorStore"]

T = TypeVar("T")

_TEXT = "text"
_COSINE = IndexOptions("cosine")

_Scored = list[tuple[Document, float]]
_Metadatas = list[dict[str, Any]] | None


class ClserveVectorStore(VectorStore):
    """Documents and their embeddings in the index `name`, which the first documents make.

    Nothing is kept here, so any number of processes may share a store. Searches are exact, and take
    `filter`: a `where` on the metadata, in which "a.b" is the key "b" inside "a".

    Args:
        client: by default `Client()`, which reads CLSERVE_SERVER. Either kind serves all methods.
        options: those of a new index, by default the cosine metric. An index keeps its own.
    """

    def __init__(
        self,
        embedding: Embeddings,
        name: str,
        *,
        client: Client | AsyncClient | None = None,
        options: IndexOptions = _COSINE,
    ) -> None:
        if not name:
            raise ValueError("the index's name is empty")
        self.name = name
        self._embedding = embedding
        self._options = options
        if not isinstance(client, AsyncClient):
            client = AsyncClient.of(client or Client())
        self.client = client.blocking
        self._awaited = client._call

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: _Metadatas = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> ClserveVectorStore:
        """Adds to the store that the keywords `name`, `client` and `options` give."""
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: _Metadatas = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> ClserveVectorStore:
        store = cls(embedding, **kwargs)
        await store.aadd_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: _Metadatas = None,
        *,
        ids: list[str] | None = None,
        **_: Any,
    ) -> list[str]:
        """Adds all or none, in place of the documents that have their ids."""
        texts, ids, attributes = _label(texts, metadatas, ids)
        if texts:
            self._write(self._embedding.embed_documents(texts), ids, attributes)
        return ids

    async def aadd_texts(
        self,
        texts: Iterable[str],
        metadatas: _Metadatas = None,
        *,
        ids: list[str] | None = None,
        **_: Any,
    ) -> list[str]:
        texts, ids, attributes = await self._awaited(_label, texts, metadatas, ids)
        if texts:
            vectors = await self._embedding.aembed_documents(texts)
            await self._awaited(self._write, vectors, ids, attributes)
        return ids

    def _write(self, vectors: list[list[float]], ids: list[str], attributes: object) -> None:
        rows = Rows(np.array(vectors, np.float32), ids, attributes)
        try:
            self.client.upsert(self.name, rows)
        except NotFoundError:
            # It starts empty, since `create_index` would keep repeated ids.
            with suppress(AlreadyExistsError):
                self.client.create_index(rows.points[:0], self.name, options=self._options)
            self.client.upsert(self.name, rows)

    def delete(
        self, ids: list[str] | None = None, *, filter: Where | None = None, **kwargs: Any
    ) -> bool:
        """Deletes the documents that have `ids`, or those that meet `filter`."""
        where = None if filter is None else where_of(filter)
        if (ids is None) == (not where):
            raise ValueError("give either ids or a filter; Client.delete_index deletes everything")
        with suppress(NotFoundError):
            keys = None if ids is None else _keys(ids)
            self.client.delete_rows(self.name, keys, where=where or None, **kwargs)
        return True

    async def adelete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        return await self._awaited(self.delete, ids, **kwargs)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """In the order of `ids`, without those that no document has."""
        try:
            rows = self.client.get_rows(self.name, list(dict.fromkeys(_keys(ids))))
        except NotFoundError:
            return []
        return self._documents(rows.ids, rows.attributes, rows.found)

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return await self._awaited(self.get_by_ids, ids)

    def _documents(self, ids: Any, attributes: Mapping[str, Any], present: Any) -> list[Document]:
        missing = np.full(ids.shape, None)
        texts, metadatas = (attributes.get(name, missing)[present] for name in (_TEXT, METADATA))
        if None in texts or None in metadatas:
            raise ValueError(f"the index {self.name!r} has rows that no ClserveVectorStore wrote")
        return [
            Document(text, id=key, metadata=json.loads(metadata))
            for key, text, metadata in zip(ids[present], texts, metadatas, strict=True)
        ]

    def _nearest(
        self, vector: list[float], k: int, filter: Where | None = None, **kwargs: Any
    ) -> tuple[_Scored, int]:
        """The documents with their distances, and the generation that had them."""
        where = None if filter is None else where_of(filter) or None
        query = np.array([vector], np.float32)
        try:
            found = self.client.knn(
                self.name, query, k, where=where, fetch=[_TEXT, METADATA], **kwargs
            )
        except NotFoundError:
            return [], 0
        present = found.indices != -1
        documents = self._documents(found.ids, found.attributes, present)
        distances = found.distances[present].tolist()
        return list(zip(documents, distances, strict=True)), found.generation

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> _Scored:
        """Each score is the index's distance: less is nearer, except for the inner product."""
        return self._nearest(embedding, k, **kwargs)[0]

    async def asimilarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> _Scored:
        return (await self._awaited(self._nearest, embedding, k, **kwargs))[0]

    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> _Scored:
        vector = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, k, **kwargs)

    async def asimilarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> _Scored:
        vector = await self._embedding.aembed_query(query)
        return await self.asimilarity_search_with_score_by_vector(vector, k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return _unscored(self.similarity_search_with_score_by_vector(embedding, k, **kwargs))

    async def asimilarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return await self._awaited(self.similarity_search_by_vector, embedding, k, **kwargs)

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return _unscored(self.similarity_search_with_score(query, k, **kwargs))

    async def asimilarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return _unscored(await self.asimilarity_search_with_score(query, k, **kwargs))

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """From a distance to a relevance, where 1 is the nearest and 0 the furthest."""
        metric = self._options.metric
        with suppress(NotFoundError):
            metric = self.client.get_index(self.name).options.metric
        if metric == "cosine":
            return lambda distance: max(1 - distance, 0.0)
        if metric == "inner_product":
            return lambda product: min(max(product, 0.0), 1.0)
        return lambda distance: 1 / (1 + distance)

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> _Scored:
        relevance = await self._awaited(self._select_relevance_score_fn)
        scored = await self.asimilarity_search_with_score(query, k, **kwargs)
        return [(document, relevance(distance)) for document, distance in scored]

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        """Picks `k` of the `fetch_k` nearest, or of the `k` nearest if those are more."""
        scored, generation = self._nearest(embedding, max(k, fetch_k), **kwargs)
        if not scored:
            return []
        ids = [document.id for document, _ in scored]
        vectors = self.client.get_rows(self.name, ids, at_generation=generation).points
        picks = maximal_marginal_relevance(np.array(embedding), list(vectors), lambda_mult, k)
        return [scored[pick][0] for pick in picks]

    async def amax_marginal_relevance_search_by_vector(
        self, embedding: list[float], *args: Any, **kwargs: Any
    ) -> list[Document]:
        search = self.max_marginal_relevance_search_by_vector
        return await self._awaited(search, embedding, *args, **kwargs)

    def max_marginal_relevance_search(
        self, query: str, *args: Any, **kwargs: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, *args, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, *args: Any, **kwargs: Any
    ) -> list[Document]:
        vector = await self._embedding.aembed_query(query)
        return await self.amax_marginal_relevance_search_by_vector(vector, *args, **kwargs)


def _listed(items: Iterable[T], name: str) -> list[T]:
    if isinstance(items, str):
        raise ConversionError(f"{name} is one string; pass a list of them")
    return list(items)


def _keys(ids: Iterable[object]) -> list[str]:
    """The index's ids are strings, while callers often have integers or UUIDs."""
    keys = _listed(ids, "ids")
    for key in keys:
        if not isinstance(key, (str, int, np.integer, uuid.UUID)):
            raise ConversionError(f"ids has {repr(key)[:40]}; pass strings, integers or UUIDs")
    return [str(key) for key in keys]


def _label(
    texts: Iterable[str], metadatas: _Metadatas, ids: Sequence[str | None] | None
) -> tuple[list[str], list[str], list[dict[str, Any]]]:
    """The texts, ids and attributes. Bad input is refused here, before embeddings are paid for."""
    texts = _listed(texts, "texts")
    for text in texts:
        if not isinstance(text, str):
            raise ConversionError(f"texts has {repr(text)[:40]}; each text must be a string")
    for name, given in ("metadatas", metadatas), ("ids", ids):
        if given is not None and len(given) != len(texts):
            raise ValueError(f"there are {len(texts)} texts, and {len(given)} {name} for them")
    given_ids = [None] * len(texts) if ids is None else _listed(ids, "ids")
    # As in LangChain's own stores, an empty id stands for none.
    keys = _keys(uuid.uuid4() if key in (None, "") else key for key in given_ids)
    pairs = zip(texts, [{}] * len(texts) if metadatas is None else metadatas, strict=True)
    return texts, keys, [attributes_of(metadata or {}) | {_TEXT: text} for text, metadata in pairs]


def _unscored(scored: _Scored) -> list[Document]:
    return [document for document, _ in scored]

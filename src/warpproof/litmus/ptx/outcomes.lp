% What a test asks of an execution, and what a report shows. None of this is part of the model.

% A location ends with a write that no other follows in coherence order. A candidate with a cycle
% there is forbidden anyway.
overwritten(W) :- coherence(W,V), not coherence(V,W).
{ last(W,L) : write(W), location(W,L), not overwritten(W) } = 1 :- ends(L), written(L).
written(L) :- write(W), location(W,L).
value(final(L),V) :- last(W,L), value(stored(W),V).
value(final(L),V) :- ends(L), initially(L,V), not written(L).

edge(X,Y,Relation) :- broken(_,X,Y,Relation).
edge(W,R,reads_from) :- reads_from(W,R).
edge(V,W,coherence) :- coherence(V,W).
edge(R,W,from_reads) :- from_reads(R,W).
edge(X,Y,causality) :- causality(X,Y), conflict(X,Y), not same_thread(X,Y).

#show edge/3.
#show broken/4.

create table stock (item text primary key, units int not null);
create table orders (id serial primary key, reference text not null, item text not null);
create table charges (reference text not null);
create table shipments (order_id int primary key);

insert into stock values ('lamp', 1), ('mug', 100);
